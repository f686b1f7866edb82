"""A step is two consecutive values of a field in one series. INCREASE, RATE, INTEGRAL and TAVG are made of steps.

A summary stores its first and last value, and what the steps between them come to. A step from one summary to the next
is worked out only when results are read, so no stored row depends on its neighbours.
"""
