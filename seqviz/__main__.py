from seqviz.cli import main

main()
