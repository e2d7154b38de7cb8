from rankscope.cli.main import run

run()
