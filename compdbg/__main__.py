from compdbg.cli import main

main(prog_name="compdbg")
