"""Calls the kernel file that is named on zeros, with nothing of kernelopt, so that PyPTO prints its time."""

import sys
from runpy import run_path

import torch

run_path(sys.argv[1])["ModelNew"]()(*torch.zeros(2, *map(int, sys.argv[2:])))
