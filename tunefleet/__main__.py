from tunefleet.cli.commands import main

main(prog_name="tunefleet")
