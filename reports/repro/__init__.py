"""Scripts that repeat a finding without optconform."""
