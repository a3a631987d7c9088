package doctest

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	root   = "../.."
	module = "github.com/weir/weir"
)

// files returns the text of the repository's files with the extension, by path.
func files(t *testing.T, extension string) map[string]string {
	texts := map[string]string{}
	require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != extension {
			return err
		}
		text, err := os.ReadFile(path)
		texts[path] = string(text)
		return err
	}))
	require.NotEmpty(t, texts)
	return texts
}

// blocks returns a page's fenced blocks of the language.
func blocks(page, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatch(page, -1) {
		found = append(found, match[1])
	}
	return found
}

var indentation = regexp.MustCompile(`(?m)^[ \t]+`)

func TestEveryGoSnippetIsPartOfAFileThatCompiles(t *testing.T) {
	var code strings.Builder
	for _, text := range files(t, ".go") {
		code.WriteString(indentation.ReplaceAllString(text, "") + "\x00")
	}
	snippets := 0
	for path, page := range files(t, ".md") {
		for _, snippet := range blocks(page, "go") {
			snippets++
			if !strings.Contains(code.String(), indentation.ReplaceAllString(snippet, "")) {
				t.Errorf("%s has a snippet that is in no Go file:\n%s", path, snippet)
			}
		}
	}
	require.NotZero(t, snippets)
}

func TestEveryLinkLeadsSomewhereAndEveryPageIsListed(t *testing.T) {
	pages, code := files(t, ".md"), regexp.MustCompile("(?s)```.*?```|`[^`]*`")
	for path, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^)#: ]+)(#[^)]*)?\)`).FindAllStringSubmatch(code.ReplaceAllString(page, ""), -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(path), link[1]))
			require.NoError(t, err, path)
		}
		if name, ok := strings.CutPrefix(path, root+"/docs/"); ok && !strings.Contains(pages[root+"/README.md"], "(docs/"+name+")") {
			t.Errorf("the README does not list %s", name)
		}
	}
}

func goList(t *testing.T, args ...string) []string {
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Dir = root
	out, err := cmd.Output()
	require.NoError(t, err)
	return strings.Fields(string(out))
}

func TestEveryPublicPackageHasADocFile(t *testing.T) {
	for _, dir := range goList(t, "-f", `{{if ne .Name "main"}}{{.ImportPath}}{{end}}`, "./...") {
		if !strings.Contains(dir, "/internal") {
			assert.FileExists(t, root+strings.TrimPrefix(dir, module)+"/doc.go")
		}
	}
}

func TestTheMainPackagesLinkOnlyFranzGo(t *testing.T) {
	modules := func(packages ...string) []string {
		return goList(t, append([]string{"-deps", "-f", "{{with .Module}}{{.Path}}{{end}}"}, packages...)...)
	}
	allowed := append(modules("github.com/twmb/franz-go/pkg/kgo"), module, "golang.org/x/sync")
	require.Subset(t, allowed, modules("./ack", "./health", "./stream", "./resume", "./source", "./sink"))
}
