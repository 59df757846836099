from jaxstyle.cli.infer import main

main()
