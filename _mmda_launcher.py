"""The ``mmda`` console script.

It is outside the package, so that it can import ``mmda`` without importing torch. Each subcommand
registers the components if it needs them.
"""

import os


def main() -> None:
    os.environ['MMDA_DEFER_REGISTRATION'] = '1'
    try:
        from mmda.cli.main import main as run_command
    finally:
        del os.environ['MMDA_DEFER_REGISTRATION']  # Child processes register on import.
    run_command()


if __name__ == '__main__':
    main()
