from lakefeed.cli import main

main()
