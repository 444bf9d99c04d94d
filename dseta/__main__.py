from dseta.cli import main

main()
