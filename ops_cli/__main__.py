"""The `ops` process."""

import gc


def run() -> None:
    """Run `ops`, sparing the collector: starting up makes many objects and no garbage."""
    gc.set_threshold(20_000)
    from ops_cli.main import main

    try:
        main()
    finally:
        gc.freeze()  # Or Python would scan them all once more, only to exit.


if __name__ == "__main__":
    run()
