from stream_sgd.cli import main

main()
