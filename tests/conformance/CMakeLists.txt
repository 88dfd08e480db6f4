reprise_test(conformance reprise_test_support)
target_sources(conformance_test PRIVATE ../collectives/ranks.cpp)
