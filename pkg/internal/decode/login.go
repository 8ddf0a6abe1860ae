package decode

import (
	"errors"
	"regexp"
)

// ErrLogin refuses a reference for which HasLogin holds. A message must not quote that reference.
var ErrLogin = errors.New("has a user name or password before an @; remove that part, and use a pull secret or docker login")

var (
	digestSuffix = regexp.MustCompile(`@sha\d+:[^/@]*$`)
	// A password may hold any character, even / and @, so a URL parser would miss some.
	login = regexp.MustCompile(`(?s)^[^/]*:.*@.*/|://[^/]*@`)
)

// HasLogin reports whether an image reference or a URL has the form USER:PASSWORD@HOST/PATH, with or without a scheme.
func HasLogin(reference string) bool {
	return login.MatchString(digestSuffix.ReplaceAllString(reference, ""))
}
