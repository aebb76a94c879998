from caulk.cli import main

main()
