//go:build unix

package assets

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
)

func TestAGuessedFolderCountsIfItHasTheBinary(t *testing.T) {
	g := NewWithT(t)
	folderWithServer := func() (dir, server string) {
		dir = t.TempDir()
		server = filepath.Join(dir, APIServer.Name)
		g.Expect(os.WriteFile(server, nil, 0o700)).To(Succeed())
		return dir, server
	}
	defer func(dir string) { defaultDir = dir }(defaultDir)
	var inDefault string
	defaultDir, inDefault = folderWithServer()
	guessed, inGuessed := folderWithServer()
	empty := t.TempDir()

	t.Setenv(DirVariable, "")
	g.Expect(APIServer.Find("", guessed)).To(Equal(inGuessed))
	g.Expect(APIServer.Find("", empty)).To(Equal(inDefault))
	defaultDir = t.TempDir()
	g.Expect(APIServer.Find("", empty)).Error().To(MatchError(And(ContainSubstring(empty), ContainSubstring(defaultDir), ContainSubstring(DirVariable))))

	t.Setenv(DirVariable, empty)
	g.Expect(APIServer.Find("", guessed)).Error().To(MatchError(ContainSubstring(empty)))
}
