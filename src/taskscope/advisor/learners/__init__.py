"""Linear models, trees and kernels, on arrays."""
