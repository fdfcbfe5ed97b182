#pragma once
enum { VX_NN_ACTIVATION_LEAKY_RELU = 0xD1D009 };
