from kernelopt.cli.app import main

main()
