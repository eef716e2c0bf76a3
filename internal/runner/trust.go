//go:build linux || darwin

package runner

import (
	"bytes"
	"cmp"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/remit-exec/remit/devicelink"
	"github.com/remit-exec/remit/internal/domain/layout"
)

// These files have a sandbox's programs trust the gate, besides all that the image trusts.
const (
	bundleFile    = layout.TrustedCAs
	wgetFile      = layout.Run + "/wgetrc"
	javaStoreFile = layout.Run + "/cacerts"
)

// javaPassword is the one that every JDK's store has. It protects nothing.
const javaPassword = "changeit"

// maxStore bounds the reading of a file of certificates, which a command may have replaced.
const maxStore = 4 << 20

// bundleVariables each replace the authorities that some programs trust.
var bundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "npm_config_cafile",
	"AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "DENO_CERT", "HTTPLIB2_CA_CERTS",
	"PERL_LWP_SSL_CA_FILE", "NIX_SSL_CERT_FILE", "HEX_CACERTS_PATH", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
}

func trustVariables() []string {
	env := []string{"NODE_EXTRA_CA_CERTS=" + layout.GateCA, "SYSTEM_WGETRC=" + wgetFile}
	for _, name := range bundleVariables {
		env = append(env, name+"="+bundleFile)
	}
	return env
}

// trustFiles returns the files that the variables name, unless the setup leaves trust as it is.
func trustFiles(setup *devicelink.Setup) []devicelink.SetupFile {
	if setup.Trust == "" {
		return nil
	}
	imageWgetrc, _ := os.ReadFile("/etc/wgetrc")
	return []devicelink.SetupFile{
		{Path: layout.GateCA, Text: setup.Trust},
		{Path: bundleFile, Text: setup.Trust + cmp.Or(layout.Roots(), setup.Roots)},
		{Path: wgetFile, Text: string(imageWgetrc) + "\nca_certificate = " + bundleFile + "\n"},
	}
}

// trustInJava writes a key store, and has every JVM use it. That includes one that a build downloads. The session's
// lock is held.
func (s *Session) trustInJava() error {
	certificates := s.javaAuthorities()
	bundle := readStore(s.Root.Locate(bundleFile))
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, block.Bytes)
		}
	}
	store := keystore.New()
	for i, der := range certificates {
		entry := keystore.TrustedCertificateEntry{Certificate: keystore.Certificate{Type: "X.509", Content: der}}
		if err := store.SetTrustedCertificateEntry(fmt.Sprint("authority-", i), entry); err != nil {
			return err
		}
	}
	var file bytes.Buffer
	if err := store.Store(&file, []byte(javaPassword)); err != nil {
		return err
	}
	if err := replace(s.Root.Locate(javaStoreFile), file.Bytes()); err != nil {
		return err
	}
	s.javaOptions = "-Djavax.net.ssl.trustStore=" + javaStoreFile
	return nil
}

// javaAuthorities returns what the image's own Java trusts. An image may have added a company's authority only there.
func (s *Session) javaAuthorities() (certificates [][]byte) {
	java := s.Root.lookPath("java", "/", getenv(s.env, "PATH"))
	if java == "" {
		return nil
	}
	java, _ = filepath.EvalSymlinks(s.Root.Locate(java))
	bin := filepath.Dir(java)
	file := readStore(filepath.Join(bin, "../lib/security/cacerts"))
	if len(file) == 0 {
		file = readStore(filepath.Join(bin, "../jre/lib/security/cacerts")) // as in a JDK 8
	}

	// The store is JKS up to Java 17, and from then on PKCS #12 with no password.
	store := keystore.New()
	_ = store.Load(bytes.NewReader(file), []byte(javaPassword))
	for _, alias := range store.Aliases() {
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
			certificates = append(certificates, entry.Certificate.Content)
		}
	}
	decoded, _ := pkcs12.DecodeTrustStore(file, "")
	for _, certificate := range decoded {
		certificates = append(certificates, certificate.Raw)
	}
	return certificates
}

// readStore returns what a regular file holds, or nothing.
func readStore(path string) []byte {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // opening a pipe would otherwise wait
	if err != nil {
		return nil
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	content, _ := io.ReadAll(io.LimitReader(f, maxStore))
	return content
}

// trustInNSS gives the home the database in which Chromium looks for authorities, unless it has one. It follows no
// symlink out of the home, which could lead to a person's own browser.
func (s *Session) trustInNSS(homeDir string, database []byte) error {
	if len(database) == 0 {
		return nil
	}
	home, err := os.OpenRoot(s.Root.Locate(homeDir))
	if err != nil {
		return err
	}
	defer home.Close()
	if _, err := home.Lstat(layout.NSSDatabase); err == nil {
		return nil
	}
	if err := home.MkdirAll(filepath.Dir(layout.NSSDatabase), 0o700); err != nil {
		return err
	}
	const partial = layout.NSSDatabase + ".new"
	_ = home.Remove(partial)
	if err := home.WriteFile(partial, database, 0o600); err != nil {
		return err
	}
	return home.Rename(partial, layout.NSSDatabase)
}

// withJavaOptions puts options before those that env has for every JVM, so that a command's own still count.
func withJavaOptions(env []string, options string) []string {
	const name = "JAVA_TOOL_OPTIONS"
	if options == "" {
		return env
	}
	if own := getenv(env, name); own != "" {
		options += " " + own
	}
	return mergeEnv(env, []string{name + "=" + options})
}
