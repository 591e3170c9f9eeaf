"""`python -m pc_plugins`, which is what `torchrun -m` needs."""

from pc_plugins.cli import main

if __name__ == "__main__":
    main()
