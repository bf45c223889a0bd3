"""One module a command: `configure(parser)` and `main(args)`, with heavy imports inside it."""
