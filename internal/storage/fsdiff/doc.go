// Package fsdiff reads a saved sandbox's files on the host, compares them, and
// plans the edits that carry changes from one sandbox to another.
//
//   - A Tree is a sandbox's files: an image, with the sandbox's changes laid over it.
//   - Diff lists the changes between two trees, and Change.Patch shows one as a unified diff.
//   - Merge makes a three-way merge, and Transplant copies permitted work into a trusted tree for grading.
//     Each returns a Plan, which the guest agent carries out.
//
// What a sandbox has saved is untrusted. Its paths are only ever keys in memory, and its links are never followed.
package fsdiff
