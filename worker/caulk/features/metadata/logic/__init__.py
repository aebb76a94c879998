"""Which labels and annotations a KFP v2 task's pod should have."""
