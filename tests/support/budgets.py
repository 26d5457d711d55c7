"""Reading what the command says of memory."""

import re


def named_minimum(refusal):
    return int(re.search(r"--ram (\d+)M", refusal)[1]) * 10**6
