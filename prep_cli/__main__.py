from prep_cli.main import main

main()
