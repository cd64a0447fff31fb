from voxfit.cli import main

main()
