// Package doctest checks that the manual is true to the code. It has no code but its tests.
package doctest
