// Package redact takes credentials out of text that is about to be shown or saved.
package redact

import "regexp"

var (
	// A password may hold a slash, as AWS secrets do. Digits before the slash are a port instead.
	userInfo = regexp.MustCompile(`(\b[a-zA-Z][a-zA-Z0-9+.-]*://)(?:[^/\s"]*@|[^/\s":@\[]+:\d*[^\d/\s"@][^\s"@]*@)`)
	query    = regexp.MustCompile(`(\bhttps?://[^\s?"]*)\?[^\s"]+`)
)

// URLs removes the user, the password and the query from each URL in text. The query goes because
// signed links carry their credentials there.
func URLs(text string) string {
	return query.ReplaceAllString(userInfo.ReplaceAllString(text, "$1"), "$1")
}
