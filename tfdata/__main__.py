from tfdata.cli import main

main()
