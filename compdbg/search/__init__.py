"""Searches that know no compiler: sweeps over sizes, bisection and minimizing."""
