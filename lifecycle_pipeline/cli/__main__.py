from lifecycle_pipeline.cli.main import main

main()
