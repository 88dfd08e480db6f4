reprise_test(contraction reprise_test_support)
target_sources(contraction_test PRIVATE ../convolution/convolution.cpp)
