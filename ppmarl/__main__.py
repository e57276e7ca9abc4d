from ppmarl.cli import main

main()
