cmake_minimum_required(VERSION 3.16.3...3.28 FATAL_ERROR)

project(BayesUncertaintyQA)

# The project has no public address yet: set these three, as docs/releasing.md says.
# The Extensions Index reads each as one literal string, so they cannot share a variable.
set(EXTENSION_HOMEPAGE "https://example.org/SlicerBayesUncertaintyQA")
set(EXTENSION_ICONURL "https://example.org/SlicerBayesUncertaintyQA/main/Resources/BayesUncertaintyQA.png")
set(EXTENSION_SCREENSHOTURLS "https://example.org/SlicerBayesUncertaintyQA/main/Resources/Screenshots/review.png https://example.org/SlicerBayesUncertaintyQA/main/Resources/Screenshots/reference.png https://example.org/SlicerBayesUncertaintyQA/main/Resources/Screenshots/check.png")

set(EXTENSION_CONTRIBUTORS "BayesUncertaintyQA contributors")
set(EXTENSION_DESCRIPTION "Segment a CT or MR scan with a Bayesian network, or check contours from elsewhere, and see where they are probably wrong. Research software, not a medical device.")
set(EXTENSION_DEPENDS "PyTorch")
set(EXTENSION_LICENSE_FILE ${CMAKE_CURRENT_SOURCE_DIR}/LICENSE.txt)
set(EXTENSION_README_FILE ${CMAKE_CURRENT_SOURCE_DIR}/README.md)

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(BayesUncertaintyQA)
add_subdirectory(BayesUncertaintyTraining)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
