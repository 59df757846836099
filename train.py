"""The same as the installed command; see `python train.py --help`."""

from jaxstyle.cli.train import main

if __name__ == "__main__":
    main()
