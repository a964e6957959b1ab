"""Drives real frameworks through scenarios, and knows no expected answer.

This package runs in workers: Python 3.9 or newer, with only NumPy and the framework under test.
"""
