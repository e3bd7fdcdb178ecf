"""The trusted side: reads the operator, makes inputs and judges results."""
