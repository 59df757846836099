"""The same as the installed command; see `python infer.py --help`."""

from jaxstyle.cli.infer import main

if __name__ == "__main__":
    main()
