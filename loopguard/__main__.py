from loopguard.cli import main

main(prog_name="loopguard")
