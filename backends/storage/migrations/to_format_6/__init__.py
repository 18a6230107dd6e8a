"""The longer conversions of data to format 6."""
