"""WorkBench: office requests that are carried out with tools."""
