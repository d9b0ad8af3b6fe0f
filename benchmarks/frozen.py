"""What the comparisons of a head on frozen embeddings share: their arguments, and the settings that follow."""

import argparse
from pathlib import Path


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--step", type=int, default=100, help="the initial set and each query")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--jobs", type=int, help="runs at once")
    return parser


def protocol(args: argparse.Namespace) -> dict:
    al = {"data": args.data, "initial": args.step, "budget": args.step, "rounds": args.rounds}
    return {f"al.{key}": value for key, value in al.items()} | {"model.frozen": True}
