"""Translates the syntax tree in one file, and writes the program's JSON to another."""

import json
import sys
from pathlib import Path

from netfold_switch.errors import ProgramError
from netfold_switch.tna.program import translate

if __name__ == "__main__":
    tree, output = map(Path, sys.argv[1:])
    try:
        output.write_text(json.dumps(translate(tree.read_bytes())))
    except ProgramError as error:
        sys.exit(str(error))
