"""What only an Ascend device needs. It is written against torch-npu 2.7.1, and has not run on a device."""
