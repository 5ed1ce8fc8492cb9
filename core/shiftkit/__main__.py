from shiftkit.cli import main

main()
