from rltrack.cli.main import main

main(prog_name="rltrack")
