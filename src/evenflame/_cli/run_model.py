"""`python -m evenflame._cli.run_model MODEL.onnx`: the program that `verify` makes of an ONNX file."""

import argparse

import evenflame as ef
from evenflame._cli.models import add_model_arguments, example_inputs

if __name__ == "__main__":
    add_model_arguments(parser := argparse.ArgumentParser(prog="evenflame verify"))
    arguments = parser.parse_args()
    model = ef.onnx.load(arguments.model)
    print(ef.digest(model(**example_inputs(model, arguments))))
