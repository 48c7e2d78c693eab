<annotation>
  <size><width>160</width><height>120</height></size>
  <object><name>triangle</name><bndbox><xmin>65</xmin><ymin>13</ymin><xmax>96</xmax><ymax>39</ymax></bndbox></object>
  <object><name>square</name><bndbox><xmin>119</xmin><ymin>80</ymin><xmax>146</xmax><ymax>107</ymax></bndbox></object>
  <object><name>circle</name><bndbox><xmin>10</xmin><ymin>30</ymin><xmax>47</xmax><ymax>67</ymax></bndbox></object>
</annotation>
