from optconform.cli import main

main()
