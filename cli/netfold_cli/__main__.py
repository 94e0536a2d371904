from netfold_cli.main import main

main()
