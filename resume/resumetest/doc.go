// Package resumetest checks that a store keeps the contract of [resume.Store].
package resumetest
