// Package quick has the tests of the whole product that need neither root nor a real sandbox: the checks of the
// manual, and the API's rules, served on the fakes of package sandboxtest.
package quick
