from hfjax.cli import main

main()
