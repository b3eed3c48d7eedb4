from pydrv.cli import main

main()
